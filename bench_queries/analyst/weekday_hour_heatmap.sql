-- Traffic by weekday and hour.
select dayname(ts) d, hour(ts) h, count(*) from events group by all order by all
