-- A login that sends under limits, with or without an account. A time of 0 means never.
CREATE TABLE sending_login (
    login                   TEXT PRIMARY KEY,
    -- The outside recipients of its current day, which began with a message.
    recipients              BIGINT NOT NULL DEFAULT 0,
    day_ends_at             BIGINT NOT NULL DEFAULT 0,
    -- Its own limits, in place of the site's.
    sending_limit           BIGINT,
    recipients_per_day      BIGINT,
    new_recipients_per_hour BIGINT,
    new_recipients_per_day  BIGINT,
    bounces_per_hour        BIGINT,
    spam_per_hour           BIGINT,
    -- These three are set while its mail is held.
    held_at                 BIGINT,
    cause                   TEXT,
    reason                  TEXT,
    -- In the state of its held mail. Unlike the login, it outlasts a rename and has no next holder.
    hold_id                 TEXT,
    stopped_at              BIGINT NOT NULL DEFAULT 0,
    -- While a stop has its account disabled: the SHA-256 of the password's hash at that time.
    stopped_password        TEXT,
    -- What happened until then no longer counts.
    resumed_at              BIGINT NOT NULL DEFAULT 0,
    -- An operator has vouched for the mail that arrived until then.
    released_at             BIGINT NOT NULL DEFAULT 0
);

-- A login's first mail to an address, a bounce from one, or a message that looked like spam.
CREATE TABLE sending_event (
    login      TEXT NOT NULL,
    kind       TEXT NOT NULL,
    -- A digest of the address or the message, so that each counts once.
    item       TEXT NOT NULL,
    at         BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (login, kind, item)
);
CREATE INDEX sending_event_recent ON sending_event (login, kind, at);

-- What each process's throttle has counted, for the others to add to their own count.
CREATE TABLE login_throttle (
    -- A digest of a client, an account or both.
    slot       TEXT NOT NULL,
    process    TEXT NOT NULL,
    failures   BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (slot, process)
);
CREATE INDEX login_throttle_expiry ON login_throttle (expires_at);
