"""Prints, as JSON, what Python's email package finds in the delivery report at a path."""

import email
import email.policy
import json
import sys
from email.message import MIMEPart
from pathlib import Path

report = email.message_from_bytes(Path(sys.argv[1]).read_bytes(), policy=email.policy.default)
text, status, returned = report.iter_parts()
blocks: list[MIMEPart] = list(status.iter_parts())
if status.get_content_type() == "message/global-delivery-status":
    # Python reads this type as one message, whose body holds the blocks about recipients.
    rest = blocks[0].as_bytes().split(b"\n\n")[1:]
    blocks += [email.message_from_bytes(block, policy=email.policy.default) for block in rest]

found = {
    "defects": [repr(defect) for part in (report, text, status) for defect in part.defects],
    "type": [report.get_content_type(), report.get_param("report-type")],
    "subject": report["Subject"],
    "text": text.get_content(),
    "blocks": [dict(block.items()) for block in blocks if len(block)],
    "returned_type": returned.get_content_type(),
    "returned": (
        returned.get_content()
        if returned.get_content_maintype() == "text"
        else next(returned.iter_parts()).as_bytes().decode()
    ),
}
print(json.dumps(found))
