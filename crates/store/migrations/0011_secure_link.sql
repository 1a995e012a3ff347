-- One recipient's way to a sealed message. Neither the link's token nor its passcode is here.
CREATE TABLE secure_link (
    -- A digest of the token.
    id           TEXT PRIMARY KEY,
    queue_id     BIGINT NOT NULL,
    sender       TEXT NOT NULL,
    recipient    TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    opened_at    BIGINT,
    guesses_left BIGINT NOT NULL,
    replies_left BIGINT NOT NULL,
    reply_stage  TEXT NOT NULL,
    -- The ciphertext: a loose body, kept until expires_at and shared by the message's links.
    body_id      BIGINT NOT NULL,
    -- The message's key, under the key that token and passcode give.
    sealed_key   BYTEA NOT NULL,
    ticket_salt  BYTEA NOT NULL
);
