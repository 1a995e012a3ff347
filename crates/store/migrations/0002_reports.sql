-- How TLS went with other servers: a count for each day, domain, policy and result.
CREATE TABLE tls_session (
    -- In UTC, as 2026-07-25.
    day        TEXT NOT NULL,
    domain     TEXT NOT NULL,
    -- SHA-256 of the next two columns.
    digest     TEXT NOT NULL,
    -- JSON, as in a report. The failure of a successful session is "null".
    policy     TEXT NOT NULL,
    failure    TEXT NOT NULL,
    sessions   BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (day, domain, digest)
);

-- The daily reports that are to be sent, and those that have been.
CREATE TABLE report_job (
    kind       TEXT NOT NULL,
    day        TEXT NOT NULL,
    domain     TEXT NOT NULL,
    attempts   BIGINT NOT NULL,
    -- NULL once the report is sent or given up.
    due_at     BIGINT,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (kind, day, domain)
);
CREATE INDEX report_job_due ON report_job (kind, due_at) WHERE due_at IS NOT NULL;
