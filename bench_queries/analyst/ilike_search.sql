-- A search of every URL that ignores case.
-- $section = Blog ~ {Blog|HELP|P|C}
-- $source = email ~ {email|Google|DIRECT|FB}
select event_type, count(*) from events where url ilike '%/$section/%utm_source=$source%' group by 1 order by 1
