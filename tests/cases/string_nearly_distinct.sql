-- Strings that are nearly all distinct: searched, measured, cut, compared and used as keys.
CREATE TABLE t AS SELECT i % 4 AS g, CASE WHEN i % 1000 = 1 THEN NULL WHEN i % 1000 = 2 THEN '' ELSE ['é', 'ab', '日本', 'a%b', 'abab'][i % 5 + 1] || i % 139000 || repeat('xy', i % 9) END AS s FROM range(140000) r(i);
SELECT g, count(s), count(*) FILTER (WHERE s = 'ab36'), count(*) FILTER (WHERE s <> ''), count(*) FILTER (WHERE s IN ('é45', 'ab36', 'absent')), count(*) FILTER (WHERE s > 'ab5'), count(*) FILTER (WHERE starts_with(s, '日')), count(*) FILTER (WHERE ends_with(s, '7xy')), count(*) FILTER (WHERE contains(s, 'bab1')) FROM t GROUP BY g;
SELECT count(*) FILTER (WHERE s LIKE 'ab%'), count(*) FILTER (WHERE s LIKE '%xyxy'), count(*) FILTER (WHERE s LIKE '%12%34%'), count(*) FILTER (WHERE s LIKE '_1%'), count(*) FILTER (WHERE s NOT LIKE '%9_y'), count(*) FILTER (WHERE s LIKE 'a!%%' ESCAPE '!'), count(*) FILTER (WHERE s LIKE 'ab%ab'), sum(length(s)), sum(strlen(s)) FROM t;
SELECT substring(s, 2, 2) AS part, count(*) FROM t GROUP BY part;
SELECT g, min(s), max(s), count(DISTINCT s) FROM t GROUP BY g;
SELECT s, count(*) FROM t GROUP BY s;
SELECT s, count(*) AS n FROM t GROUP BY s ORDER BY n DESC, s LIMIT 5;
SELECT s, g, rank() OVER (PARTITION BY s, g % 2 ORDER BY g DESC) AS place FROM t QUALIFY place <= 1;
