-- Mailing lists. What belongs to a list or a member refers to it, and is deleted with it.
CREATE TABLE list (
    -- In lower case.
    address       TEXT PRIMARY KEY,
    -- What its other addresses are built on where the full one would make them too long.
    short_address TEXT NOT NULL UNIQUE,
    -- A JSON object of the settings that differ from their defaults, each as text.
    settings      TEXT NOT NULL,
    created_at    BIGINT NOT NULL
);

CREATE TABLE list_member (
    -- Random, so that what was signed for a member says nothing of a later one.
    id        TEXT PRIMARY KEY,
    list      TEXT NOT NULL REFERENCES list ON DELETE CASCADE,
    -- As the member spells it, and in its canonical form.
    address   TEXT NOT NULL,
    canonical TEXT NOT NULL,
    name      TEXT,
    delivery  TEXT NOT NULL,
    moderated BIGINT NOT NULL,
    joined_at BIGINT NOT NULL,
    UNIQUE (list, canonical)
);
