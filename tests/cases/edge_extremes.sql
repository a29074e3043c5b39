-- An extreme is held as a rank from 1, so these columns' ranges end where that rank needs one more bit.
create table t as
select k, n, (n * 4294967295)::uinteger as u32, (n * 4294967294)::uinteger as below_u32,
    (n * 18446744073709551615)::ubigint as u64, (n * 18446744073709551614)::ubigint as below_u64,
    ['-inf', 'nan'][n + 1]::double as d, ['-inf', 'nan'][n + 1]::float as f, ['a', 'z'][n + 1] as s
from (values (0, 0), (0, 0), (2, 1), (3, 0), (3, 1), (5, null)) v(k, n);
insert into t values (9, 0, 1, 1, 1, 1, 0, 0, 'b');

select k, min(u32), max(u32), min(below_u32), max(below_u32) from t group by k;
select k, min(u64), max(u64), min(below_u64), max(below_u64) from t group by k;
select k, min(d), max(d), min(f), max(f), min(s), max(s) from t group by k;
select k, max(u32) filter (k > 2), min(u32) filter (k < 3), upper(min(s) filter (k = 3)) from t group by k;
select min(u32), max(below_u64), min(d), max(s) from t where k = 5;

-- With no NULLs, nothing else tells a group from an empty slot.
create table whole as from t where n is not null;
select k, min(u32) from whole group by k;
select k, max(below_u64) from whole group by k;
select k, min(u64) from whole group by k;
select k, max(s), min(d) from whole group by k;
select k, last(s order by u32, k) from whole group by k;
select count(*), max(length(m)) from (select k, min(s) m from whole group by k);
