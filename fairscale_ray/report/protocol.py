"""The protocol that an audit followed, and where it did not."""

from collections.abc import Iterator

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.section import Callout, Points, Quote, Section


def departure_callouts(audit: Audit) -> Iterator[Callout]:
    if audit.protocol and audit.protocol.departures:
        text = f"This run departs from the protocol: {'; '.join(audit.protocol.departures)}."
        yield Callout("Off protocol", text, "unsure")


def protocol_section(audit: Audit) -> Section:
    if (quoted := audit.protocol) is None:
        return Section("Protocol", [])
    opening = f"The file's SHA-256 is {quoted.sha256}. Its comments and folders are not shown."
    return Section("Protocol", [opening, Quote(quoted.text), Points("Departures", quoted.departures)])
