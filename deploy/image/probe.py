#!/usr/bin/env python3
"""A health check for the service image, which has no curl: sandpool-probe PORT PATH [LINE]

It succeeds if this container answers 200 at that path, with LINE in the answer if one is given.
"""

import sys
from http.client import HTTPConnection, HTTPException


def problem(port: str, path: str, line: str | None = None) -> str | None:
    connection = HTTPConnection("127.0.0.1", int(port), timeout=8)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    except (OSError, HTTPException) as error:
        return f"Port {port} does not answer ({error}); see this container's log."
    if response.status != 200:
        return f"{path} answers {response.status}: {text[:500]}"
    if line is not None and line not in text.splitlines():
        return f"{path} does not say {line!r}; see this container's log."
    return None


if __name__ == "__main__":
    sys.exit(problem(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
