"""Prints the author and domain of a mailed DMARC report, and a line for each record."""

import email.policy
import gzip
import sys
from email import message_from_bytes
from pathlib import Path
from xml.etree import ElementTree

message = message_from_bytes(Path(sys.argv[1]).read_bytes(), policy=email.policy.default)
(attachment,) = (part for part in message.walk() if part.get_content_type() == "application/gzip")
feedback = ElementTree.fromstring(gzip.decompress(attachment.get_content()))
print(feedback.findtext("report_metadata/org_name"), feedback.findtext("policy_published/domain"))
for record in feedback.iter("record"):
    print(*"".join(record.itertext()).split())
