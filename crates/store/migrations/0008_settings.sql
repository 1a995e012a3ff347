-- What an address or a domain has set in place of a stage's option.
CREATE TABLE setting (
    -- `user@domain` in lower case and without a +detail, or `@domain`.
    scope   TEXT NOT NULL,
    program TEXT NOT NULL,
    -- The option, in lower case.
    name    TEXT NOT NULL,
    value   TEXT NOT NULL,
    PRIMARY KEY (scope, program, name)
);

-- How many automatic replies an address has been sent in its current hour.
CREATE TABLE auto_reply (
    address    TEXT PRIMARY KEY,
    sent       BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
