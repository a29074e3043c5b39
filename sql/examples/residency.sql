-- Run on a connection from massively_duck.connect(), or on a plain one after massively_duck.load(connection).
CREATE TABLE readings AS SELECT range AS id, range % 97 AS level FROM range(300000);

-- Load now, see what is resident, and ask which route a query would take.
SELECT md_pin('readings');
SELECT "table", "column", encoding, bytes FROM md_resident();
SELECT md_explain('SELECT max(level) FROM readings');

-- Run it, and read the decision that it got.
SELECT md_max('readings', 'level');
SELECT route, reason, sql FROM md_decisions();

SELECT md_unpin('readings');
