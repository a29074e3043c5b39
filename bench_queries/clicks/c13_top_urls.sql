-- The most visited URLs.
-- $top: 10 | 20 | 5 | 15
select url, count(*) as views from clicks group by url order by views desc, url limit $top
