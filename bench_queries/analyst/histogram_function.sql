-- Each country's counts as a map.
select country, histogram(event_type) from events group by 1 order by 1
