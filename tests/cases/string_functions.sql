-- Case, trimming, splitting, building and sorting, of strings that are nearly all distinct.
CREATE TABLE t AS SELECT i, i % 3 AS g, w, CASE i % 500 WHEN 0 THEN NULL WHEN 1 THEN '' ELSE coalesce(w, '') || '/' || i || '/Ab' || repeat('xY', i % 9) || ['', ' ', 'É', chr(12288)][i % 4 + 1] END AS s FROM (SELECT i, ['MAẞ', 'İz', ' ΟΔΟΣ', 'Ⱥb', '𐐀x', 'a%b', 'École', NULL, ''][i % 9 + 1] AS w FROM range(18000) r(i));
SELECT count_if(s ILIKE 'éCOLE/_5%xy%'), count_if(s NOT ILIKE '%yé'), count_if(s ILIKE 'A!%B%' ESCAPE '!'), count_if(lower(s) LIKE 'ⱥb%'), count_if(contains(upper(s), '7/AB')), count_if(lower(s) = 'maß/9/ab '), count_if(w ILIKE '%z') FROM t;
SELECT split_part(s, '/', 1) AS head, max(trim(s)), min(rtrim(s, 'ÉYx')), max(split_part(s, 'xY', -2)), count(string_split(s, '/')[g + 2]) FROM t GROUP BY head;
-- Over two tables no column can be derived, so kernels build these.
SELECT lower(a.w || b.s), upper(replace(a.s, b.w, 'ß')), concat(a.i * 5000 - b.i * b.i, a.w, NULL, b.s), count(*) FROM t a JOIN t b ON a.i = b.i + 9 WHERE a.i % 41 = 0 GROUP BY ALL;
SELECT g, i FROM t WHERE i % 7 = 0 QUALIFY rank() OVER (PARTITION BY g ORDER BY s DESC) <= 40;
SELECT w || '-' || g AS k, max(concat_ws('+', g, w)), count(*) FROM t GROUP BY k;
