"""Problems, candidates, checking, timing and selection. Imports nothing else of ours."""
