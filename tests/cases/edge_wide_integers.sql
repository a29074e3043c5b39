-- A compiler may take a choice and a sum for one saturating instruction, which must keep all the bits of wide numbers.
create table t as
with numbers(n) as (values (0), (1), (2), (4294967295), (4294967296), (4294967297), (81985529216486895), (4611686018427387903))
select row_number() over (order by a.n, b.n) as i, a.n::bigint as x, b.n::bigint as y, (a.n - 2 * b.n)::bigint as signed,
    (a.n::hugeint * 4)::ubigint as u, (b.n::hugeint * 4)::ubigint as v, (a.n % 2147483647)::int as small,
    (a.n / 7)::decimal(18, 0) as d, (b.n / 7)::decimal(18, 0) as e
from numbers a, numbers b;

select i, sum(case when x = 0 then 0 else x - 1 end), sum(case when x = 0 then 1 else x end - 1) from t group by i;
select i, sum(case when signed = 0 then 0 else signed - 1 end), sum(coalesce(nullif(signed, 0), 1) - 1) from t group by i;
select i, sum(case when u = 0 then 0 else u - 1 end), sum(greatest(u, 1::ubigint) - 1::ubigint) from t group by i;
select i, sum(case when small = 0 then 0 else small - 1 end), sum(greatest(small, 1) - 1) from t group by i;
select i, sum(case when x > y then x - y else 0 end), sum(greatest(x - y, 0)) from t group by i;
select i, sum(case when u > v then u - v else 0 end), sum(case when u < v then 0::ubigint else u - v end) from t group by i;
select i, sum(case when d > e then d - e else 0 end), sum(greatest(d, e) - e) from t group by i;
select i, sum(greatest(u, v) - v), sum(u - least(u, v)), sum(greatest(x, y) - y), sum(x - least(x, y)) from t group by i;
select i, sum(greatest(u, v) - least(u, v)), sum(abs(x - y)), sum(abs(signed)), sum(sign(signed)) from t group by i;
select i, sum(greatest(u::hugeint, v::hugeint) - v::hugeint), sum(greatest(u::hugeint - v::hugeint, 0)) from t group by i;
select i, sum(greatest(u, v)::hugeint - v::hugeint), sum(u::hugeint - least(u, v)::hugeint), sum(-(u::hugeint - v)) from t group by i;
select i, sum(least(u::hugeint + v::hugeint, 18446744073709551615)::ubigint) from t group by i;
select i, sum(least(greatest(signed, -2147483648), 2147483647)::int), sum(least(u, 4294967295::ubigint)::uinteger) from t group by i;
select i, min(case when x = 0 then 0 else x - 1 end), max(u), max(signed), min(signed) from t group by i;
select count(*) from t where case when u > v then u - v else 0::ubigint end > 4294967296;
select case when x = 0 then 0 else x - 1 end as k, count(*) from t group by k;

-- A compiler can see that these are never negative.
select i, sum(greatest(length(s) * 4294967297, length(i::text)) - length(i::text)) from (select i, x::text as s from t) group by i;
select i, sum(greatest(x & 1099511627775, y & 1099511627775) - (y & 1099511627775)) from t group by i;
select i, sum(greatest(abs(signed), abs(y)) - abs(y)), sum(abs(signed) - least(abs(signed), abs(y))) from t group by i;
select i, sum(case when signed <> 0 then signed - (signed <> 0)::bigint else signed end), sum(x - (x <> 0)::bigint) from t group by i;

-- A device may divide these in a subroutine. Each row's quotient must be its own, whatever is then added to it.
select i, sum(signed // 1000 - 5), max(signed // 1000), min(x // 7 + 3) from t group by i;
select i, sum(x // 1000 + 5 - y), sum(x % 4294967311 - 5), max(x % 4294967311) from t group by i;
select i, max(signed // (y + 1) - 5), sum(signed % (y + 1) + 5) from t group by i;
select i, max(round(d, -3)), max(greatest(x, y) // 1000 * 1000), max(length(signed::text)) from t group by i;
select max(signed // 1000), min(x % 4294967311), sum(x // 3 - 1) from t;
