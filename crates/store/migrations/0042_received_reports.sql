-- The DMARC and TLS reports that others have sent us.
CREATE TABLE received_report (
    -- Of its kind, domain, reporter, id and period.
    digest      TEXT NOT NULL,
    -- The domain that is proven to have sent it; empty if none is.
    sender      TEXT NOT NULL,
    -- 'dmarc' or 'tls'.
    kind        TEXT NOT NULL,
    -- Ours, also if the report is on one below it.
    domain      TEXT NOT NULL,
    -- On which its period begins.
    day         TEXT NOT NULL,
    reporter    TEXT NOT NULL,
    report_id   TEXT NOT NULL,
    -- Messages or sessions.
    passed      BIGINT NOT NULL,
    failed      BIGINT NOT NULL,
    -- The day on which it came, and what it counts against that day's limit.
    received_on TEXT NOT NULL,
    size        BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    -- Its rows, as JSON.
    details     TEXT NOT NULL,
    PRIMARY KEY (digest, sender)
);
CREATE INDEX received_report_by_day ON received_report (domain, kind, day, digest, sender);
CREATE INDEX received_report_by_arrival ON received_report (domain, received_on);
