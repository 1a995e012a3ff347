-- A member's last bounce that counted. There is at most one row for a member, and it goes with them.
CREATE TABLE list_bounce (
    member      TEXT PRIMARY KEY REFERENCES list_member ON DELETE CASCADE,
    -- The score as it was then. What has decayed since is worked out when it is read.
    points      BIGINT NOT NULL,
    changed_at  BIGINT NOT NULL,
    reason      TEXT NOT NULL,
    -- The reference in the sender of the probe, if this bounce set one off.
    probe       TEXT,
    -- The queue id of that probe's bounce.
    disabled_by BIGINT
);
