/* Style sheets: colours for light and dark with the charts' rules, and the page's layout. */
#pragma once

extern const char STYLE_CHARTS[], STYLE_PAGE[];
