"""The web pages. Importing a page's module registers its views."""

from service.server.web import diff, episodes, examples, home, jobs, sweeps, uploads

__all__ = ["diff", "episodes", "examples", "home", "jobs", "sweeps", "uploads"]
