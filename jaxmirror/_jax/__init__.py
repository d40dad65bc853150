"""All that touches JAX's machinery: tracing, caches, batching rules, meshes and callbacks."""
