-- The posts that wait for a list's next digest. Each also has a row in the queue, as its timer.
CREATE TABLE list_digest_post (
    -- The post is kept like a body.
    body_id      BIGINT PRIMARY KEY,
    list         TEXT NOT NULL REFERENCES list ON DELETE CASCADE,
    size         BIGINT NOT NULL,
    collected_at BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL
);
CREATE INDEX list_digest_post_order ON list_digest_post (list, collected_at);
