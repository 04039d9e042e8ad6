"""One module per command. Each imports the web framework and the store only once it runs."""
