-- A struct that keys a window or a group is compared field by field, and a NULL struct is not a struct of NULLs.
CREATE TABLE seats (id INTEGER, place STRUCT(deck INTEGER, side VARCHAR), fare INTEGER);
INSERT INTO seats VALUES (1, (1, 'port'), 10), (2, (1, 'aft'), 20), (3, (1, 'port'), NULL), (4, NULL, 40), (5, (NULL, NULL), 50), (6, (NULL, 'port'), 60), (7, NULL, 70), (8, (1, 'port'), 80);
-- duckdb: a column of structs
SELECT id, count(fare) OVER (PARTITION BY place), sum(fare) OVER (PARTITION BY place ORDER BY id) FROM seats;
SELECT place, count(*), sum(fare) FROM seats GROUP BY place;
SELECT place.deck, count(place), count(place.side), max(fare) FROM seats GROUP BY 1;
-- duckdb: a column of structs
SELECT count(DISTINCT place), min(place), max(place) FROM seats;
-- duckdb: a column of structs
SELECT id FROM seats QUALIFY row_number() OVER (PARTITION BY place ORDER BY id DESC) = 1;
SELECT sum(fare) FROM seats WHERE place IS NULL;

-- A row with no field names is a key like any other struct, whatever its strings hold.
CREATE TABLE spelt AS
SELECT i, unnest(['', ' a ', 'a,b', 'NULL', NULL, '(x)', '()', '''', '"', '\']) AS s FROM range(3) r(i);
SELECT (i, s), count(*) FROM spelt GROUP BY 1;
SELECT row(s), (s, [row(s)]), sum(i) FROM spelt GROUP BY ALL;
SELECT (s, i / 4) FROM spelt ORDER BY i, s LIMIT 12;
