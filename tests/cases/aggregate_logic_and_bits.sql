-- The boolean and bit aggregates skip NULLs, and give NULL where there is nothing else.
CREATE TABLE t AS SELECT i % 5 AS g, CASE WHEN g < 4 AND i % 7 > 0 THEN (i * 8 + g - 900)::INTEGER END AS v, (i * 2654435761)::UBIGINT AS u FROM range(2000) r(i);
SELECT g, count_if(v > 0), bool_and(v % 2 = 0), bool_or(v < -880), bit_and(v), bit_or(v), bit_xor(v), bit_or(u), bit_xor(u) FILTER (WHERE v > 0) FROM t GROUP BY g;
SELECT count_if(v > 0), bool_and(v > 0), bool_or(v > 0), bit_and(v), bit_or(v), bit_xor(v) FROM t WHERE g = 4;
