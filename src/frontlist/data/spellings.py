"""What logs call their columns. Every name here is `plain`."""

import re

from frontlist.data.table import plain


def _with_ids(*nouns: str) -> set[str]:
    return {noun + ending for noun in nouns for ending in ("", "id")}


def _listed(names: str) -> list[str]:
    return list(map(plain, names.split()))


SPELLINGS: dict[str, set[str]] = {
    "user": _with_ids("user", "customer", "visitor", "member", "reader") | {"uid"},
    "session": _with_ids("session"),
    "item": _with_ids("item", "movie", "product", "article", "story", "video") | {"iid", "sku"},
    "response": {"response", "rating", "click", "clicks", "clicked", "isclick", "label", "reward"},
    "views": {"views", "impressions"},
    "time": {"time", "timestamp", "datetime", "date", "ts", "eventtime"},
    "position": {"position", "slot"},
    "probability": {"probability", "propensity", "propensityscore"},
    "weight": {"weight", "sampleweight"},
    "context": _with_ids("context"),
    "user_context": {"usercontext"},
    "item_context": {"itemcontext"},
    "bucket": {"bucket"},
    "count": set(),
    "event": set(),
    "shown": set(),
}
"""A role's own names. Two of them in one table are a doubt that the user must settle."""

FURTHER_SPELLINGS = {
    "user": _listed(
        "person_id account_id reviewer_id viewer_id subscriber_id distinct_id user_pseudo_id "
        "anonymous_id domain_userid network_userid full_visitor_id client_id cookie_id"
    ),
    "item": _listed(
        "content_id news_id post_id click_article_id article_ids_clicked track_id song_id "
        "book_id isbn parent_asin asin artist_id page_path page_urlpath page_location page_url"
    ),
    "session": _listed("domain_sessionid"),
    "time": _listed(
        "event_timestamp derived_tstamp collector_tstamp dvce_created_tstamp click_timestamp "
        "impression_time original_timestamp occurred_at sent_at received_at unix_review_time "
        "unix_time created_at event_date"
    ),
    "count": _listed("plays play_count listens listen_count count view_count page_views visits"),
    "event": _listed(
        "event_type event_name event action action_type behavior_type interaction_type"
    ),
    "shown": _listed("impression impressions shown_items article_ids_inview"),
}
"""The names in exports of analytics tools and in public logs, which often have several, best first.
"""

_ROLE_OF = {
    name: role
    for table in (FURTHER_SPELLINGS, SPELLINGS)
    for role, names in table.items()
    for name in names
}
LOOKALIKES = {
    "user": re.compile(
        r"(user|usr|person|visitor|customer|cust|client|account|member|reader|viewer|shopper"
        r"|subscriber|cookie|device|profile|player|listener)\w*(id|key|hash|token|no|number)$"
        r"|^username$|^(person|viewer|shopper|subscriber|cookie|listener)$"
    ),
    "time": re.compile(
        r"^(?!\w*(publi|birth|release|regist|signup|join|expir|start|end|first|updat|modif))"
        r"\w*(stamp|time|date|edat|ts|utc|timems|day|dt)$"
    ),
    "response": re.compile(
        r"(click|clicked|rating|label|response)(s|flag|value|ind)?$|^(is|was|has|did)?(liked?|y|clk"
        r"|converted|conversion|purchased|bought|stars|score|overall|target|outcome|relevance)$"
    ),
}


def role_of(name: str) -> str | None:
    """
    >>> role_of("user_id:token"), role_of("derived_tstamp"), role_of("colour")
    ('user', 'time', None)
    """
    return _ROLE_OF.get(plain(name))
