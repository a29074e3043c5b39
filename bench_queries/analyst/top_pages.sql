-- The most visited paths, cut out of the URLs.
-- $n = 10 ~ {5..100}
select replace(split_part(url, '?', 1), 'https://shop.example', '') as page, count(*) as views
from events
group by 1
order by views desc, page
limit $n
