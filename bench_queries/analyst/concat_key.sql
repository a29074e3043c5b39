-- A key made of two columns.
select country || '/' || event_type k, count(*) from events group by 1 order by 1
