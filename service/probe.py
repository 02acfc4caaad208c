"""A health check with minimal imports: `python -m service.probe URL-or-file`.

It exits with 0 if the URL returns 200, or if a worker recently touched its VALUEGRID_HEALTH_FILE.
"""

import sys
import time
import urllib.request
from pathlib import Path

MAX_FILE_AGE_SECONDS = 15


def check_health(target: str) -> None:
    """Raise `OSError` if `target`, an HTTP URL or the path of a health file, is unhealthy."""
    if target.startswith("http://"):
        direct_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct_opener.open(target, timeout=4).close()
    elif time.time() - Path(target).stat().st_mtime > MAX_FILE_AGE_SECONDS:
        raise TimeoutError(
            f"{target} is older than {MAX_FILE_AGE_SECONDS} s; the worker cannot reach its database"
        )


if __name__ == "__main__":
    try:
        check_health(sys.argv[1])
    except OSError as error:
        sys.exit(f"Unhealthy: {error}")
