-- Inserting a SQLSTATE into this table makes the transaction's COMMIT fail with that error.
CREATE TABLE commit_errors (code text);
CREATE FUNCTION raise_commit_error() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN RAISE USING ERRCODE = NEW.code; END';
CREATE CONSTRAINT TRIGGER raise_commit_error AFTER INSERT ON commit_errors
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION raise_commit_error();
-- A write that a SELECT can make.
CREATE FUNCTION insert_row(id int) RETURNS int LANGUAGE sql AS 'INSERT INTO writes VALUES ($1) RETURNING 1';
