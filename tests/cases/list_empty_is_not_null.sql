-- An empty list, a NULL list and a list of NULLs give three different answers.
CREATE TABLE carts (id INTEGER, items INTEGER[]);
INSERT INTO carts VALUES (1, []), (2, NULL), (3, [NULL]), (4, [8, 9]), (5, [9, NULL]), (6, []), (7, [8, 8]);
SELECT list_contains(items, 8) AS k, count(*), sum(id) FROM carts GROUP BY k;
SELECT count(*) FROM carts WHERE NOT list_contains(items, 8);
SELECT len(items) AS k, count(items), sum(items[1]), sum(list_sum(items)) FROM carts GROUP BY k;
-- duckdb: a list as a key
SELECT items, count(*) FROM carts GROUP BY items;
SELECT item, count(*) FROM (SELECT unnest(items) AS item FROM carts) GROUP BY item;
SELECT count(*), count(items) FROM carts;
SELECT count(*) FILTER (list_contains([]::INTEGER[], id)), count(list_contains([]::INTEGER[], id)), count(list_contains([2, NULL], id)) FROM carts;
