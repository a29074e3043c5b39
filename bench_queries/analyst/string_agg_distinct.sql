-- The kinds of event seen in each country.
select country, count(*), string_agg(distinct event_type, ',' order by event_type) from events group by 1 order by 1
