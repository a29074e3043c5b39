-- HUGEINT, wide DECIMAL, UUID and INTERVAL columns, as values, in filters and as keys.
CREATE TABLE t (g INTEGER, h HUGEINT, w DECIMAL(38,6), u UUID, span INTERVAL);
INSERT INTO t VALUES
    (1, 18446744073709551616, 12345678901234567890123456.789012, '00000000-0000-0000-0000-000000000001', '1 day'),
    (1, -18446744073709551617, -0.000001, 'ffffffff-ffff-ffff-ffff-ffffffffffff', '2 months 3 hours'),
    (2, 18446744073709551616, 12345678901234567890123456.789012, '00000000-0000-0000-0000-000000000001', '1 day'),
    (2, 12345678901234567890123456789012345678, -98765432109876543210987654.321, '80000000-0000-0000-0000-000000000000', '-5 minutes'),
    (2, NULL, NULL, NULL, NULL);
SELECT g, sum(h), avg(h), min(h), max(h), sum(h - g), sum(w), avg(w), min(w), max(w), sum(w * 2) FROM t GROUP BY g;
SELECT g, min(u), max(u), count(u), min(span), max(span), count(span) FROM t GROUP BY g;
SELECT h, w, u, count(*) FROM t GROUP BY ALL;
SELECT span, count(*) FROM t GROUP BY span;
SELECT count(*) FILTER (WHERE h > 18446744073709551615), count(*) FILTER (WHERE w < 0), count(*) FILTER (WHERE u > '7fffffff-0000-0000-0000-000000000000'), count(*) FILTER (WHERE span = INTERVAL 24 HOURS) FROM t;
-- fails
SELECT max(h * h) FROM t;
