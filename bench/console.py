"""An operator's look at the console."""

from contextlib import closing
from http.client import HTTPConnection

from .pepsi import Pepsi
from .processes import PATIENCE, BenchError

LOGIN, PASSWORD = "operator", "a password for measuring"
LISTENER = "pepsi-console-listener-local"


def add_operator(server: Pepsi) -> str:
    """Gives a token for the API."""
    server.command("user", "add", LOGIN, "--admin", given=PASSWORD)
    return server.command("token", "create", "bench", "--user", LOGIN).strip()


def get(port: int, token: str, path: str) -> str:
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        if response.status != 200:
            raise BenchError(f"the console answered {path} with {response.status}")
        return response.read().decode()
