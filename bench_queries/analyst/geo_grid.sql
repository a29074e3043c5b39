-- The busiest squares of one degree.
-- $n = 20 ~ {5..100}
select floor(lat) y, floor(lon) x, count(*) n from events group by all order by n desc, y, x limit $n
