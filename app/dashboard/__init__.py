"""The tuning history as web pages, rendered on the server."""
