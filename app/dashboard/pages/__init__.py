"""One module per page: its routes, and the values that its template takes."""
