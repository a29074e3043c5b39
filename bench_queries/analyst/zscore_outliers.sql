-- Requests that were far slower than their country's mean.
-- $z = 3.0 ~ {1.5..6.0}
select country, count(*)
from (
    select country, (latency_ms - avg(latency_ms) over w) / stddev(latency_ms) over w z
    from events
    window w as (partition by country)
)
where z > $z
group by 1
order by 1
