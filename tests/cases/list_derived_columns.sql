-- Expressions that DuckDB evaluates as a column loads, and lists that it unnests.
CREATE TABLE events AS SELECT i AS id, i % 50 AS who, 'https://a.example/' || hash(i) || '?src=' || ['Ad', 'mail'][i % 2 + 1] AS url,
    CASE WHEN i % 9 > 0 THEN {'os': ['ios', 'mac', NULL][i % 3 + 1], 'version': i % 5} END AS device,
    CASE WHEN i % 7 > 0 THEN ['sale', NULL, 'new'][1:i % 4] END AS tags,
    json_object('depth', CASE WHEN i = 77 THEN 'deep' ELSE (i % 11)::VARCHAR END) AS props
FROM range(17000) r(i);
CREATE TABLE people AS SELECT i AS who, i % 3 AS plan FROM range(45, 60) r(i);
SELECT lower(regexp_extract(url, 'src=(\w+)', 1)) AS source, device.os, count(device), count(tags), sum(device.version), max(md5(url)) FROM events GROUP BY ALL;
-- A row that fails matters only if the query reaches it.
-- fixed: another id reaches the row
SELECT sum((props ->> 'depth')::INTEGER), max(CASE WHEN who <> 27 THEN (props -> 'depth')::TINYINT END) FROM events WHERE id <> 77;
-- fails
SELECT sum((props ->> 'depth')::INTEGER) FROM events;
-- The NULLs that pad an outer join are not those of the derived column.
SELECT tags IS NULL AS bare, concat(device.os, '!') AS os, count(*), max(array_to_string(tags, '+')) FROM people FULL JOIN events USING (who) GROUP BY ALL;
SELECT plan, upper(tag), count(*), sum(device.version) FROM (SELECT *, unnest(tags) AS tag FROM events JOIN people USING (who) WHERE id > 10) GROUP BY ALL;
SELECT tag, count(*), count(DISTINCT device), sum(len(list_filter(tags, lambda t: t > 'o'))) FROM events LEFT JOIN unnest(tags) t(tag) ON true GROUP BY ALL;
-- Nested values pass through kernels as text.
SELECT * FROM events ORDER BY device.version DESC, id LIMIT 5;
-- duckdb: the filter may be what keeps the lists short
SELECT count(*) FROM (SELECT unnest(range(id)) FROM events WHERE id < 9);
