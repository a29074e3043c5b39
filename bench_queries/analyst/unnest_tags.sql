-- Revenue by the elements of a list.
select tag, count(*), sum(revenue) from events, unnest(tags) t(tag) group by 1 order by 1
