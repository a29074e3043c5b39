-- Users by device and browser.
-- $excluded: desktop | phone | tablet | tv
select device, browser, count(distinct user_id) as users
from clicks
where device <> '$excluded'
group by device, browser
order by users desc, device, browser
limit 10
