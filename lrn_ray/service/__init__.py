"""The HTTP interface: its routes, limits and page. Ray Serve hosts it, but nothing here needs Ray."""
