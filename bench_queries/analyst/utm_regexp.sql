-- Traffic by a parameter of the URL.
select lower(regexp_extract(url, 'utm_source=([^&]+)', 1)) s, count(*) from events group by 1 order by 1
