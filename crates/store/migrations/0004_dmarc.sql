-- How arriving mail fared under DMARC: a count for each day, policy domain and result.
CREATE TABLE dmarc_result (
    -- In UTC, as 2026-07-25.
    day        TEXT NOT NULL,
    domain     TEXT NOT NULL,
    -- SHA-256 of the next column, which is JSON.
    digest     TEXT NOT NULL,
    evaluation TEXT NOT NULL,
    messages   BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (day, domain, digest)
);
