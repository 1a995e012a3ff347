-- The MTA-STS policies of the domains that we send to (RFC 8461).
CREATE TABLE mta_sts_policy (
    domain     TEXT PRIMARY KEY,
    -- As the domain's TXT record gave it.
    id         TEXT NOT NULL,
    -- The file as it was served.
    policy     TEXT NOT NULL,
    fetched_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
