-- What the spam filter has been taught. `owner` is a mailbox, or '' for what operators teach the site.
CREATE TABLE spam_lesson (
    owner     TEXT NOT NULL,
    digest    BIGINT NOT NULL, -- of the message
    is_spam   BIGINT NOT NULL,
    occasion  TEXT NOT NULL,   -- `moved`, `delegate`, `held`, `command`, `answered` or `kept`
    taught_at BIGINT NOT NULL,
    sender    TEXT NOT NULL,   -- these three are '' unless they were proven
    domain    TEXT NOT NULL,
    network   TEXT NOT NULL,
    sketch    BYTEA NOT NULL,
    features  BYTEA NOT NULL,  -- hashes of four bytes each
    PRIMARY KEY (owner, digest)
);
CREATE INDEX spam_lesson_age ON spam_lesson (owner, is_spam, taught_at, occasion, digest);

-- Apart from `spam_model`, so that a lesson does not rewrite a large row.
CREATE TABLE spam_owner (
    owner       TEXT PRIMARY KEY,
    stamp       BIGINT NOT NULL, -- changes when nodes must load the model again; 0 if there is none
    changes     BIGINT NOT NULL, -- counts the commits of lessons
    due_at      BIGINT,          -- when a node may next make the model anew
    rests_until BIGINT NOT NULL
);
CREATE INDEX spam_owner_due ON spam_owner (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE spam_model (
    owner      TEXT PRIMARY KEY,
    trained_at BIGINT NOT NULL,
    good       BIGINT NOT NULL, -- how many lessons it was made from
    spam       BIGINT NOT NULL,
    reputation TEXT NOT NULL,   -- JSON: for a domain or a network, its verdicts of good and of spam
    classifier BYTEA NOT NULL   -- empty if there were too few
);

-- The name under which a user last sent mail, in a form that look-alikes share.
CREATE TABLE sender_name (
    owner TEXT PRIMARY KEY,
    name  TEXT NOT NULL
);
CREATE INDEX sender_name_name ON sender_name (name);
