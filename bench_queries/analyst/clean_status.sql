-- Sales by a tidied label.
select coalesce(lower(trim(status)), 'unknown') s, count(*), sum(qty * price) from orders group by 1 order by 1
