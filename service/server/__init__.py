"""The HTTP server: gunicorn, the JSON API and the web pages."""
