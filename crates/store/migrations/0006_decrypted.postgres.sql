-- The header as it arrived. Only a row that holds decrypted mail has one.
ALTER TABLE workqueue ADD COLUMN outer_header BYTEA;
