"""The default method of `minimize`: spectral mirror steps, and Newton steps on a face."""
