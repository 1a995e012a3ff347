-- The figures behind the console's charts. `minute` counts from 1970, and `oldest_age` is in seconds.
CREATE TABLE queue_sample (
    minute     BIGINT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    accepted   BIGINT NOT NULL,
    refused    BIGINT NOT NULL,
    delivered  BIGINT NOT NULL,
    deferred   BIGINT NOT NULL,
    bounced    BIGINT NOT NULL,
    queued     BIGINT,
    oldest_age BIGINT
);
