-- One row for each order of pay-to-send, written before the merchant hears of it.
CREATE TABLE payment_order (
    id         TEXT PRIMARY KEY,
    parties    TEXT UNIQUE,      -- sender and recipient, while their further mail shares the order
    amount     TEXT NOT NULL,
    wake_ups   BIGINT NOT NULL,  -- by the webhook
    expires_at BIGINT NOT NULL   -- the deadline
);
CREATE INDEX payment_order_expiry ON payment_order (expires_at);
