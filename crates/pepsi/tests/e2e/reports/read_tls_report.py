"""Reads a TLS report with parsers other than Pepsi's, and prints it as JSON.

The file holds either a whole message or only the compressed report.
"""

import email
import email.policy
import gzip
import json
import sys
from pathlib import Path

data = Path(sys.argv[1]).read_bytes()
found: dict[str, object] = {}
if not data.startswith(b"\x1f\x8b"):
    message = email.message_from_bytes(data, policy=email.policy.strict)
    parts = list(message.walk())
    found["types"] = [part.get_content_type() for part in parts]
    found["report-type"] = message.get_param("report-type")
    found["filename"] = parts[-1].get_filename()
    data = parts[-1].get_content()
print(json.dumps({**found, "report": json.loads(gzip.decompress(data))}))
