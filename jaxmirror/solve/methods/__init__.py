"""The methods that choose a solver's points, one a file or a folder."""
